"""A RabbitMQ and a Redis of the user's own, with no root and no set-up."""

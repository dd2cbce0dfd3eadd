"""Private RabbitMQ and Redis, and the supervisor that keeps them and the scheduler up. Use them through `service`."""

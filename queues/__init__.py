"""The RabbitMQ queues that carry work to agents and bring published jobs in."""

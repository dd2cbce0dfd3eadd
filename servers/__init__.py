"""Installs, starts and supervises a private RabbitMQ and Redis. Other folders use them through `service`."""

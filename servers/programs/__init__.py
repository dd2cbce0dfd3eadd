"""Finds, installs, configures and probes the RabbitMQ and Redis programs."""

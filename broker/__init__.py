"""The only code that talks to RabbitMQ and Redis: the queues, the ledger and the private servers."""

"""Accepts the jobs that AMQP publishers send."""

"""Where the servers and the scheduler run, and for how long."""

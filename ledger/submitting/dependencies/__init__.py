"""Works out which jobs a submission's jobs run after, and which jobs it makes out of date."""

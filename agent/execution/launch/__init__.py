"""Works out what a job starts with: its command, variables, attributes and files."""

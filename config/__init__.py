"""What users declare, typed and checked: settings, jobs and units."""

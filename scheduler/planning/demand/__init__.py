"""Works out how many nodes the jobs can use."""

"""How a Python call is packed and unpacked, for the Executor and the agent alike."""

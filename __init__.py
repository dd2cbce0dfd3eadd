"""pilotq runs very many commands on batch clusters."""

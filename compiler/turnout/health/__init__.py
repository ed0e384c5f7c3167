"""What is up right now: probes, cooldowns and holds. All of it only clears bits."""

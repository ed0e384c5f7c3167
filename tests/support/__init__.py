"""What the tests share: a scratch project, stand-in agents, servers and strategies."""

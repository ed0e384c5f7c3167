"""Agent CLIs: how to launch them, watch them and judge how they ended."""

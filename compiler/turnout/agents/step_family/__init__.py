"""What one CLI and its fork share: events that come in steps, and the layout of their settings and sessions."""

"""From YAML to a table, and the questions that a table can answer before an outage."""

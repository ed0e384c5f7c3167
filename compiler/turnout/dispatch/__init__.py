"""From health to a mask, from the table to a receipt: routing, running and drilling."""

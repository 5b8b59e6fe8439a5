"""Show a report as text, data or a picture. Text from a plan stays text in each of them."""

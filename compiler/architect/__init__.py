"""Write the architect's prompt, and run the loop that hands each rejection back to it."""

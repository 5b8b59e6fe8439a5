"""Three engines run a plan, each as a loop around `driver.py`. LangGraph and Temporal each need their extra."""

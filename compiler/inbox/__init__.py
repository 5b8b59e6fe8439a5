"""`plan-run serve`: the inbox, its links and notices, and the process that keeps a project's runs going."""

"""Repairs. The proposers guess; `verify` keeps a guess only once the patched plan has been judged again."""

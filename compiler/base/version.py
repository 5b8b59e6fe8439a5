"""The package's version is stated here alone, and the build reads it from here."""

VERSION = "0.4.0"

"""The HTML report. Each module works out one section, which the template of its name draws."""

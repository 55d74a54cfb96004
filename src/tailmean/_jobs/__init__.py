"""One file per kind of job. Each says what it needs, what it waits for and how it runs."""

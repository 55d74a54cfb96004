"""DomainBed's records: its sweeps read into tables, and our results written as its own."""

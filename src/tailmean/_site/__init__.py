"""A model at a new site: what to label, the audit, adaptation, the rule, and drift."""

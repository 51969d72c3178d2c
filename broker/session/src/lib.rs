//! SQL sessions: scripts, transactions, and the capture procedures and catalog.

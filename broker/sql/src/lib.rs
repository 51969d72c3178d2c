//! Sillage's SQL: its statements, its values and its query executor.

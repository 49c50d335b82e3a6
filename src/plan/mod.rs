//! Ticket files and imports in, a checked graph out.

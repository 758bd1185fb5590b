"""Post-release monitoring: shadow scoring, drift alerts and the review queue."""

"""Running a job at full speed, and gathering evidence when something goes wrong."""

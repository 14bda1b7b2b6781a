"""From a schedule to loop IR: loops, registers, vector loads, run-time checks and the workspace."""

"""Devices, memory, worker processes and the crash supervisor."""

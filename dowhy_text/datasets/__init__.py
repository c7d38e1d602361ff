"""Studies whose true effect is known: synthetic ones, or a simulation on your own text."""

from dowhy_text.datasets.cohort import make_cohort
from dowhy_text.datasets.notes import make_notes
from dowhy_text.datasets.simulation import Simulation, simulate
from dowhy_text.datasets.tickets import make_tickets

__all__ = ["Simulation", "make_cohort", "make_notes", "make_tickets", "simulate"]

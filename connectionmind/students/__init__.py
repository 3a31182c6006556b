"""The student: a GNN that ranks what a walk reached, and a head that imitates the policy."""

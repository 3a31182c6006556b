"""What a user's subgraph says about each item, condensed into a scene for the policy and the student."""

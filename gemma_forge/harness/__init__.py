"""The agents, their tools and briefings, and the fixed policy that stands in for them."""

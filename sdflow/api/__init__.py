"""What joins the parts: programs, compiled graphs, and the tools that look at them."""

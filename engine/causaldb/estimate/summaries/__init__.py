"""What is made of any strategy's estimates: ratios, groups and curves."""

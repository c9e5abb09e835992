"""From the settings of one entry of a case file to a Case. `case.py` joins the parts."""

"""`gemma-forge view`: the record as web pages, served on loopback. It only reads.

Begin with `pages`, which has a method for each address. `server` listens, and `guard` turns away
requests without the token. `playback` rebuilds a run as it was at any step; a live run is simply
its last step, asked for again each second. `stage` and `grid` say what is shown of that moment,
`hosts` lists the record, and `comparison` sets two runs side by side. All HTML is rendered here,
from `templates/`, and the scripts in the page only fetch it and put it in place.
"""

# A peer looks the same in every plot. Where lines coincide, the thin one shows on the wide one.
reference = 1; memfeed = 2; worse = 3; worst = 4
set style line reference linecolor '#bbbbbb' linewidth 6
set style line memfeed linecolor '#0072b2' linewidth 2 pointtype 7 pointsize 0.5
set style line worse linecolor '#d55e00' linewidth 2 pointtype 5 pointsize 0.5
set style line worst linecolor '#009e73' linewidth 2 dashtype 2
set border 3 linecolor '#666666'
set tics nomirror out scale 0.5
set grid ytics linecolor '#dddddd' dashtype solid

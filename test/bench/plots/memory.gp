set terminal svg size 900,660 background 'white' font 'sans-serif,13' noenhanced
set multiplot layout 3,3 margins 0.08,0.98,0.09,0.88 spacing 0.04,0.06
set yrange [0:5]
set ytics 1
set xrange [0:3]
set xtics ('uses 70%%' 0.5, '1%%' 1.5, 'needs 75%%' 2.5) scale 0
set for [phase = 1:2] arrow from phase,0 to phase,5 nohead back linecolor '#dddddd'
array measures[3] = ['GiB in all', 'GiB resident', 'GiB pinned']
do for [row = 1:3] {
  do for [allocator in 'glibc jemalloc tcmalloc'] {
    first = allocator eq 'glibc'
    set title (row == 1 ? allocator : '')
    set xlabel (row == 3 ? 'time, in phases' : '')
    set ylabel (first ? measures[row] : '')
    if (first && row == 1) { set key at screen 0.5,0.99 center top vertical maxrows 1 } else { unset key }
    job = '$'.allocator.'_'
    plot job.'none' using 1:row+1 with lines linestyle reference title 'no cache', \
         job.'ucx' using 1:row+1 with lines linestyle worse title 'UCX', \
         job.'mallopt' using 1:row+1 with lines linestyle worst title 'mallopt', \
         job.'memfeed' using 1:row+1 with lines linestyle memfeed title 'memfeed'
  }
}
unset multiplot

set terminal svg size 640,340 background 'white' font 'sans-serif,13' noenhanced
set logscale x 2
set xrange [3000:90e6]
set xtics ('4 KiB' 2**12, '64 KiB' 2**16, '1 MiB' 2**20, '8 MiB' 2**23, '64 MiB' 2**26)
set xlabel 'message size'
set yrange [0:*]
set ylabel 'MB/s'
set key bottom center
plot $rates using 1:4 with lines linestyle reference title 'registered beforehand', \
     $rates using 1:3 with linespoints linestyle memfeed title 'memfeed', \
     $rates using 1:2 with linespoints linestyle worse title 'no cache'

project('user', 'c')
executable('job', 'job.c', dependencies: [dependency('memfeed'), dependency('threads')])

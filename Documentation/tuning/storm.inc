.. SPDX-License-Identifier: GPL-2.0
.. Written by tools/tuning/run.

===  ===================  =========  =====  ================  ====  =============  ==========  =======  ======
Run  Hosts × connections  Packets/s  Queue  Timeout, retries  Pace  Requests each  Duplicates  Gave up  Drain
===  ===================  =========  =====  ================  ====  =============  ==========  =======  ======
1    4 × 500              200        deep   16, 15            none  3.16           4324        0        10.2 s
2    4 × 500              200        deep   20, 3             none  1.00           0           0        10.0 s
3    4 × 500              200        deep   16, 15            45/s  1.00           0           0        11.1 s
4    2 × 200              50         deep   18, 1             none  1.69           276         222      4.7 s
5    3 × 200              100        200    18, 15            none  2.39           219         0        8.0 s
===  ===================  =========  =====  ================  ====  =============  ==========  =======  ======

Requests are counted at the slow link, and duplicates by the server's CM.

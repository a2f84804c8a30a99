.. SPDX-License-Identifier: GPL-2.0
.. Written by tools/tuning/run.

=========  =====  ========================  ================
Packets/s  Queue  Stock                     ``pacing auto``
=========  =====  ========================  ================
100,000    deep   100 s; 1.00; 0            100 s; 1.00; 0
10,000     deep   1012 s; 2.81; 0           1000 s; 1.00; 0
1,000      deep   4463 s; 12.33; 5,776,000  10000 s; 1.00; 0
10,000     10000  1000 s; 2.34; 437         1004 s; 2.29; 0
=========  =====  ========================  ================

Each entry is the drain, the requests for each connection, and the connections that give up.

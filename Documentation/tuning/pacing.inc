.. SPDX-License-Identifier: GPL-2.0
.. Written by tools/tuning/run.

===========================================  ======  ===============  ===============
Situation                                    Stock   Timeout code 16  ``pacing auto``
===========================================  ======  ===============  ===============
1000 closes to a peer that has died          608 s   100 s            81 s
A connect to another peer, 2 s into that     34.0 s  5.0 s            1.7 s
Closing that connection                      34.0 s  5.6 s            1.9 s
A connect whose first request is lost        4.6 s   0.79 s           0.55 s
Requests for each close in a storm           1.00    3.18             1.00
1000 connects, slow listener, backlog 1024   20.1 s  20.1 s           20.1 s
1000 connects, slow listener, backlog 8      81 s    24.9 s, 38 fail  23.7 s
CPU in 12 s of 24,000 closes to a dead peer  0.34 s  not run          0.41 s
===========================================  ======  ===============  ===============

The peer of the lost request has answered before. In the storm, 4 hosts close 500 connections
each through 200 packets a second. The slow listener takes 20 ms for each connect.

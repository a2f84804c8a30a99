.. SPDX-License-Identifier: GPL-2.0
.. Written by tools/tuning/run.

===  ============  =====  ===============  ======  ==============
Run  Drain, model  Error  Requests, model  Error   Gave up, model
===  ============  =====  ===============  ======  ==============
1    10.0 s        -2.2%  6472             +2.3%   0
2    10.0 s        +0.0%  2000             +0.0%   0
3    11.1 s        +0.2%  2000             +0.0%   0
4    4.6 s         -1.1%  724              +7.1%   248
5    8.0 s         +0.4%  1590             +11.0%  0
===  ============  =====  ===============  ======  ==============

An error is the model's figure relative to the measured one.

.. SPDX-License-Identifier: GPL-2.0
.. Written by tools/tuning/run.

========  =========  =====  ===========  ==============  =====  ==============  ================
Receiver  Bound      Batch  Posted MB/s  Delivered MB/s  Lost   Sender CPU, ns  Receiver CPU, ns
========  =========  =====  ===========  ==============  =====  ==============  ================
prompt    unbounded  1      31.8         31.8            0.0%   6349            3560
prompt    unbounded  16     85.9         85.9            0.0%   687             580
prompt    unbounded  64     93.6         93.5            0.0%   418             432
prompt    unbounded  256    93.9         93.9            0.0%   377             425
prompt    unbounded  512    94.2         94.2            0.0%   366             417
prompt    unbounded  1024   94.3         94.2            0.0%   366             416
prompt    unbounded  4096   94.2         94.1            0.0%   367             418
prompt    credits    1      31.5         31.5            0.0%   6353            3557
prompt    credits    16     84.6         84.5            0.0%   684             635
prompt    credits    64     91.8         91.8            0.0%   414             486
prompt    credits    256    91.9         91.9            0.0%   393             468
prompt    credits    512    91.9         91.9            0.0%   396             470
prompt    credits    1024   91.8         91.7            0.0%   396             468
prompt    credits    4096   91.7         91.6            0.0%   397             472
busy      unbounded  1      44.6         16.5            63.1%  6309            383
busy      unbounded  64     109.1        3.4             96.9%  412             410
busy      unbounded  512    106.9        16.7            84.4%  373             386
busy      unbounded  4096   107.6        13.4            87.5%  369             388
busy      credits    1      44.1         44.1            0.0%   6356            413
busy      credits    64     93.1         93.1            0.0%   420             414
busy      credits    512    92.9         92.9            0.0%   383             413
busy      credits    4096   93.2         92.9            0.0%   380             406
========  =========  =====  ===========  ==============  =====  ==============  ================

Adapter: rxe (RoCE), MTU 1024. Each run: 16384 messages of 1024 bytes.

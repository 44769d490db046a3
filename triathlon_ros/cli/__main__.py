from triathlon_ros.cli import main

raise SystemExit(main())

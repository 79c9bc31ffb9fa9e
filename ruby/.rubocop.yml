AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false

# A test reads best from top to bottom, and its name says what it shows.
Metrics:
  Exclude: ['test/*']
Metrics/AbcSize:
  Max: 20
  Exclude: ['test/*']
Style/Documentation:
  Exclude: ['test/**/*']

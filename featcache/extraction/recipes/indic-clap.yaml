# Indic-CLAP (Agrawal and Chetupalli): CLAP's vectors, and the captions in nine Indian languages.
clap:
  teacher: clap
clap_text:
  teacher: clap_text
translate:
  teacher: translate
  settings:
    languages: indic  # hi, bn, ta, te, mr, gu, kn, ml, pa
    describes: sound
    # Choose one source, here or with --set. Nothing is sent anywhere until you name an endpoint.
    # endpoint: openai  # with gpt-4o-mini, as in the paper; the key comes from OPENAI_API_KEY
    # table: translations.csv  # a caption column, and a column for each language
    # model: facebook/nllb-200-distilled-600M  # runs on this machine
